from pypdf import PdfWriter
from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject


def write_pdf(path, pages, password=None):
    def names(**values):
        wrapped = {k: NameObject(v) if isinstance(v, str) else v for k, v in values.items()}
        return DictionaryObject({NameObject(f"/{key}"): value for key, value in wrapped.items()})

    writer = PdfWriter()
    for text in pages:
        page = writer.add_blank_page(300, 300)
        font = names(Type="/Font", Subtype="/Type1", BaseFont="/Helvetica")
        page[NameObject("/Resources")] = names(Font=names(F1=font))
        drawing = DecodedStreamObject()
        drawing.set_data(f"BT /F1 12 Tf 20 200 Td ({text}) Tj ET".encode())
        page.replace_contents(drawing)
    if password is not None:
        writer.encrypt(password, "owner", algorithm="AES-256")
    writer.write(path)
    return path
