"""The text of an e-mail: its main headers, its body, and the files that are attached to it."""

import email.policy
import logging
from collections.abc import Callable, Iterator
from email.message import MIMEPart

from hotseat.core.errors import InputError
from hotseat.core.text import one_line
from hotseat.documents import marks
from hotseat.documents.encoding import decode
from hotseat.documents.web import page_text

log = logging.getLogger(__name__)

Read = Callable[[bytes, str], str]
_HEADERS = ("From", "To", "Cc", "Bcc", "Date", "Subject")


def read_mail(data: bytes, name: str, read_attached: Read) -> str:
    message = email.message_from_bytes(
        data.removeprefix(b"\xef\xbb\xbf"), policy=email.policy.default
    )
    headers = (f"{key}: {one_line(text)}" for key in _HEADERS for text in message.get_all(key, []))
    return marks.outline(["\n".join(headers), *_parts(message, name, read_attached)])


def _parts(part: MIMEPart, name: str, read_attached: Read) -> Iterator[str]:
    kind, filename = part.get_content_type(), one_line(part.get_filename() or "")
    if kind in ("multipart/encrypted", "application/pkcs7-mime", "application/x-pkcs7-mime"):
        raise marks.Unreadable("is encrypted or sealed: open it, and save it as PDF or as text")
    if part.get_content_maintype() == "multipart" and part.is_multipart():
        parts = [*part.iter_parts()]
        if kind == "multipart/alternative":  # a mail program shows the last, which is the richest
            parts = [one for one in parts if one.get_content_type() != "text/calendar"][-1:]
        elif kind == "multipart/related":  # the page and what is attached, but not its styles
            parts = parts[:1] + [one for one in parts[1:] if one.is_attachment()]
        elif kind == "multipart/signed":  # the second part is the signature
            parts = parts[:1]
        for one in parts:
            yield from _parts(one, name, read_attached)
    elif kind in ("text/plain", "text/html") and not filename:
        read = page_text if kind == "text/html" else decode
        yield read(_content(part), name, part.get_content_charset()).strip()
    else:
        if kind == "message/rfc822" and not filename.lower().endswith(".eml"):
            filename = f"{filename or 'message'}.eml"
        yield _attachment(part, filename or kind, name, read_attached)


def _attachment(part: MIMEPart, filename: str, name: str, read_attached: Read) -> str:
    """An attached file's text, or why it was not read."""
    try:
        if part.get_content_maintype() == "image":
            raise InputError(f"{filename} is an image: save it, and attach it by itself")
        text = read_attached(_content(part), filename).removeprefix(f"{marks.OUTLINE}\n")
    except InputError as error:
        log.warning("An attachment of %s is left out: %s", name, error)
        return f"[attachment {filename}] Not read: {error}"
    return f"[attachment {filename}]\n{text.strip()}"


def _content(part: MIMEPart) -> bytes:
    if part.is_multipart():  # a message, or a report on one
        return b"".join(one.as_bytes() for one in part.get_payload() if isinstance(one, MIMEPart))
    return content if isinstance(content := part.get_payload(decode=True), bytes) else b""
