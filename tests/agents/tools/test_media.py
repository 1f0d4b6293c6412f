import base64
import io
import json
import random

import pypdf
import pytest
from PIL import Image
from pypdf.generic import ContentStream, DictionaryObject, NameObject

from mcp_workflows.agents.tools.toolbox import still_holds

pytestmark = pytest.mark.anyio


def saved(picture, kind="PNG", **options):
    picture.save(data := io.BytesIO(), kind, **options)
    return data.getvalue()


async def read(agent, path, **arguments):
    answer = await agent.toolbox.answer("read", {"path": path, **arguments})
    return answer.text, [Image.open(io.BytesIO(image.data)) for image in answer.images]


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "GIF", "WEBP", "BMP", "TIFF"])
async def test_an_image_is_known_by_its_bytes_and_sent_in_a_form_that_providers_take(reader, project, kind):
    (project / "logo").write_bytes(saved(Image.new("RGB", (30, 20), "blue"), kind))
    answer = await reader.toolbox.answer("read", {"path": "logo"})
    picture = Image.open(io.BytesIO(answer.images[0].data))
    assert answer.text == "[logo: an image of 30x20 pixels.]" and picture.getpixel((9, 9))[2] > 250
    assert answer.images[0].media_type == Image.MIME[picture.format] in ("image/png", "image/jpeg")
    blind = answer.without_images()
    assert not blind.images and "cannot see images" in blind.text


async def test_a_large_image_is_scaled_in_pixels_and_in_bytes(reader, project):
    noise = Image.frombytes("L", (1700, 1700), random.Random(1).randbytes(1700 * 1700))
    (project / "noise.bmp").write_bytes(saved(noise, "BMP"))
    answer = await reader.toolbox.answer("read", {"path": "noise.bmp"})
    assert "1700x1700 pixels, scaled to" in answer.text and len(answer.images[0].data) <= 750_000


async def test_a_photo_is_turned_upright_and_clear_or_deep_pixels_keep_their_look(reader, project):
    turned = Image.Exif()
    turned[0x0112] = 6
    (project / "photo.jpg").write_bytes(saved(Image.new("RGB", (40, 10)), "JPEG", exif=turned))
    (project / "clear.png").write_bytes(saved(Image.new("RGBA", (9, 9))))
    (project / "deep.png").write_bytes(saved(Image.new("I;16", (9, 9), 0x8000)))
    assert (await read(reader, "photo.jpg"))[1][0].size == (10, 40)
    assert (await read(reader, "clear.png"))[1][0].getpixel((0, 0)) == (204, 204, 204)
    assert (await read(reader, "deep.png"))[1][0].getpixel((0, 0)) == (128, 128, 128)


async def test_a_png_with_a_wrong_checksum_on_its_colour_profile_is_shown(reader, project):
    data = saved(Image.new("RGB", (9, 9), "red"), icc_profile=b"profile")
    (project / "a.png").write_bytes(data.replace(b"ICC Profile", b"icc profile"))
    assert b"ICC Profile" in data and (await read(reader, "a.png"))[1][0].getpixel((0, 0)) == (255, 0, 0)


async def test_a_changed_image_of_the_same_size_no_longer_holds(reader, project):
    (project / "a.png").write_bytes(saved(Image.new("RGB", (9, 9), "red")))
    await read(reader, "a.png")
    assert await still_holds(reader.scope, reader.observations)
    (project / "a.png").write_bytes(saved(Image.new("RGB", (9, 9), "green")))
    assert not await still_holds(reader.scope, reader.observations)


def make_pdf(path, pages, password=None):
    """A page is a text, or an image for a scan."""
    writer = pypdf.PdfWriter()
    for content in pages:
        if not isinstance(content, str):
            writer.append(io.BytesIO(saved(content, "PDF")))
            continue
        page = writer.add_blank_page(200, 200)
        font = {"/Type": "/Font", "/Subtype": "/Type1", "/BaseFont": "/Helvetica"}
        font = DictionaryObject({NameObject(key): NameObject(value) for key, value in font.items()})
        fonts = DictionaryObject({NameObject("/F"): font})
        page[NameObject("/Resources")] = DictionaryObject({NameObject("/Font"): fonts})
        stream = ContentStream(None, writer)
        stream.set_data(f"BT /F 12 Tf 10 100 Td ({content}) Tj ET".encode())
        page.replace_contents(stream)
    if password is not None:
        writer.encrypt(password, "owner", algorithm="AES-128")
    writer.write(path)


async def test_a_pdf_is_read_by_pages_and_a_scan_as_an_image(reader, project):
    make_pdf(project / "spec.pdf", ["Scope", Image.new("RGB", (50, 60), "red"), "", "End"], password="")
    text, [scan] = await read(reader, "spec.pdf", limit=3)
    assert scan.size == (50, 60) and text.split("\n") == [
        *("[Page 1 of 4]", "Scope", "[Page 2 of 4]", "[Image 1: an image of 50x60 pixels.]", "[Page 3 of 4]"),
        "[It has no text and no image. Drawings cannot be shown.]",
        "[More pages follow: read on with offset=4]",
    ]
    assert await read(reader, "spec.pdf", offset=4) == ("[Page 4 of 4]\nEnd", [])
    assert "has only 4 pages" in await reader("read", path="spec.pdf", offset=5)


async def test_a_pdfs_comments_and_form_values_are_read(reader, project):
    make_pdf(project / "a.pdf", ["Name:"])
    writer = pypdf.PdfWriter(project / "a.pdf")
    writer.add_annotation(0, {"/Subtype": "/Widget", "/T": "name", "/V": "Ada"})
    writer.add_annotation(0, {"/Subtype": "/Text", "/Contents": "Spell it out"})
    writer.write(project / "b.pdf")
    assert (await read(reader, "b.pdf"))[0].endswith("Name:\n[Form field name: Ada]\n[Comment: Spell it out]")


async def test_a_pdf_or_an_image_that_cannot_be_opened_says_why(reader, project):
    make_pdf(project / "locked.pdf", ["Secret"], password="sesame")
    (project / "cut.pdf").write_bytes(b"%PDF-1.7\n1 0 obj")
    (project / "cut.png").write_bytes(saved(Image.effect_noise((99, 99), 50))[:500])
    assert await reader("read", path="locked.pdf") == "Error: locked.pdf is a PDF that needs a password."
    assert "is a PDF that cannot be read" in await reader("read", path="cut.pdf")
    assert "is damaged" in await reader("read", path="cut.png")


def notebook(source):
    plot = base64.b64encode(saved(Image.new("RGB", (8, 6)))).decode()
    outputs = [
        {"output_type": "stream", "name": "stdout", "text": ["é\n"]},
        {"output_type": "display_data", "data": {"image/png": plot, "text/plain": ["<Figure>"]}},
        {"output_type": "error", "ename": "E", "evalue": "", "traceback": ["\x1b[31mKeyError\x1b[0m"]},
    ]
    cells = [
        {"cell_type": "markdown", "metadata": {"source": "elsewhere"}, "source": "# Sales"},
        {"cell_type": "code", "metadata": {}, "outputs": outputs, "source": source},
    ]
    return json.dumps({"cells": cells, "nbformat": 4}, indent=1, ensure_ascii=False) + "\n"


async def test_a_notebook_reads_as_cells_with_their_outputs(reader, project):
    (project / "n.ipynb").write_bytes(notebook(['print("é")\n', "plot()"]).encode())
    text, [plot] = await read(reader, "n.ipynb")
    output = "[Output of cell 2]"
    assert plot.size == (8, 6) and [line.partition("\t")[2] for line in text.split("\n")] == [
        *("[Cell 1: markdown]", "# Sales", "[Cell 2: code]", 'print("é")', "plot()", output, "é"),
        *(output, "[Image 1: an image of 8x6 pixels.]", output, "KeyError"),
    ]
    assert (await read(reader, "n.ipynb", limit=3))[1] == []
    (project / "n.ipynb").write_text("<<<<<<< HEAD\n{")
    assert await reader("read", path="n.ipynb") == "1\t<<<<<<< HEAD\n2\t{"


async def test_a_notebook_is_edited_as_it_was_read_and_stays_a_notebook(writer, project):
    file = project / "n.ipynb"
    file.write_bytes(notebook(['print("é")\n', "plot()"]).encode())
    answer = await writer(
        "edit", path="n.ipynb", old_text='("é")\nplot()', new_text='("à")\nx = 1\nplot("x")'
    )
    assert answer == "Edited n.ipynb: 1 replacement, from cell 2."
    expected = notebook(['print("à")\n', "x = 1\n", 'plot("x")'])
    assert "not be a notebook" in await writer("write", path="n.ipynb", content="[Cell 1: code]\nx = 2")
    assert "not be a notebook" in await writer("edit", path="n.ipynb", old_text='"nbformat"', new_text="x")
    assert (await writer("edit", path="n.ipynb", old_text="x = 11", new_text="y")).endswith("is:\nx = 1")
    assert file.read_bytes() == expected.encode()
