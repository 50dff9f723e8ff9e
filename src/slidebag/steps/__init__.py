"""What each rule does: a task in, files out. Each step skips whatever is already in the store."""

from slidebag.startup import collect_garbage_rarely

collect_garbage_rarely()  # only a job's script imports a step, and this must come before torch does
