"""The client's logger."""

import logging
import traceback

log = logging.getLogger("rewake")


def _escape_traceback(record: logging.LogRecord) -> bool:
    # A tool's exception may quote the model, which must not drive the terminal.
    if record.exc_info and record.exc_info[1] is not None:
        text = "".join(traceback.format_exception(record.exc_info[1])).rstrip()
        record.exc_text = "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)
    return True


log.addFilter(_escape_traceback)
