"""From sample sheets to slides, patients and splits."""
