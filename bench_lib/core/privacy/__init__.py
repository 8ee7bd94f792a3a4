"""Keeps secrets, host names, user names and absolute paths out of what is stored or shown."""

from .scrubber import Publisher, for_display, kept_values, printable, public_folder, scrub

__all__ = ["Publisher", "for_display", "kept_values", "printable", "public_folder", "scrub"]
