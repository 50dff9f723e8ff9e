"""Downloading from the Hugging Face hub, and saying why that failed."""

from collections.abc import Iterator
from contextlib import contextmanager

from slidebag.encoders.base import State
from slidebag.errors import SlidebagError, briefly

OWN_FILE = "name a copy of its checkpoint with `weights:` in the experiment (or with `--weights`)"
SHORT_NAME = (
    "use a name that needs nothing from the hub, with `weights:`: one from `slidebag encoders`, or timm's architecture"
)


class NotDownloaded(SlidebagError):
    """The hub could not be reached."""


def hub_weights(name: str, repository: str) -> State:
    from timm.models import load_state_dict_from_hf

    with downloading(name, repository):
        return load_state_dict_from_hf(repository, weights_only=True)


@contextmanager
def downloading(name: str, source: str, otherwise: str = OWN_FILE) -> Iterator[None]:
    from huggingface_hub import errors

    try:
        yield
    except SlidebagError, TypeError:
        raise
    except errors.GatedRepoError as error:
        raise SlidebagError(
            f"'{name}' is gated. Accept its terms at https://huggingface.co/{source}, wait for approval, and run "
            f"`hf auth login`; or {otherwise}."
        ) from error
    except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
        raise SlidebagError(
            f"huggingface.co has no model {source} that you may see. Check the name of '{name}', and run "
            "`hf auth login` if it is private."
        ) from error
    except errors.RemoteEntryNotFoundError as error:
        raise SlidebagError(
            f"{source} lacks a file that '{name}' needs ({briefly(error)}), so it is in another library's layout. "
            "Choose `hf-hub:` for timm's, `transformers:` for that library's, or write a plug-in."
        ) from error
    except Exception as error:  # the hub client's other errors share no base class
        raise NotDownloaded(
            f"'{name}' ({source}) could not be downloaded: {briefly(error)}. Run this once on a machine that reaches "
            f"huggingface.co, or {otherwise}."
        ) from error
