import base64
import io
import os
from contextlib import closing

import pytest
from PIL import Image as Pillow

from perdure import Image, PerdureError, ToolError, tool
from perdure.record.report import render
from perdure.testing import call, error, say
from perdure.tools.images import scale
from perdure.toolsets.attachments import read_files
from tests.helpers import ROOT, finished, notes
from tests.toolsets.mcp_gateway import Gateway, listing, text


def picture(size=(40, 20), colour="red", kind="PNG", mode="RGB", **options):
    Pillow.new(mode, size, colour).save(written := io.BytesIO(), kind, **options)
    return written.getvalue()


def opened(data):
    return Pillow.open(io.BytesIO(data))


@tool(effect="read")
def shot(colour: str, side: int = 20) -> Image:
    return Image(picture((side, side), colour))


@pytest.mark.parametrize("api", ["chat", "responses", "text"])
async def test_images_from_a_person_and_from_tools_reach_the_model_by_reference(stack, api):
    @tool
    def raw() -> bytes:
        return picture(colour="blue")

    @tool
    def nested() -> dict:
        return {"page": "home", "shots": [Image(picture(colour="green"))]}

    (path := stack.folder / "receipt.png").write_bytes(picture())
    as_text = ['[{"tool": "raw"}, {"tool": "nested"}]', '{"answer": "done"}']
    stack.model.replies(*(as_text if api == "text" else [call("raw") + call("nested"), "done"]))
    await stack.serve(tools=[raw, nested], model={"api": api})
    run = await stack.submit(attach=[path])
    assert (await finished(run)).answer == "done"
    assert stack.model.requests[-1].images == [picture(colour=colour) for colour in ("red", "blue", "green")]
    assert '{"page":"home","shots":["[image 1]"]}' in stack.model.requests[-1].text
    story = await run.story()
    assert story.exchanges(2)[0]["request"] == stack.model.requests[-1].body
    assert render(story).count('src="data:image/png;base64,') == 3
    assert base64.b64decode(list(story.export())[1]["attachments"][0]["data"]) == picture()
    history = await (await stack.client.backend.connection()).client.get_workflow_handle(run.id).fetch_history()
    assert base64.b64encode(picture()) not in b"".join(event.SerializeToString() for event in history.events)


def test_a_photo_is_scaled_turned_upright_and_loses_its_metadata():
    (exif := Pillow.Exif())[0x0112] = 6
    scaled = scale(picture((4000, 3000), kind="JPEG", exif=exif))
    assert opened(scaled.data).size == (scaled.width, scaled.height)
    assert scaled.width < scaled.height <= 1568
    assert not opened(scaled.data).getexif()


@pytest.mark.parametrize(
    ("kind", "mode"), [("GIF", "P"), ("BMP", "RGB"), ("TIFF", "CMYK"), ("WEBP", "RGB"), ("TIFF", "1")]
)
def test_other_formats_become_ones_that_every_server_takes(kind, mode):
    assert opened(scale(picture(kind=kind, mode=mode, colour=0)).data).format == "PNG"


def test_what_is_transparent_becomes_white():
    assert opened(scale(picture(mode="RGBA", colour=(0, 0, 0, 0))).data).getpixel((0, 0)) == (255, 255, 255)


def test_noise_is_sent_small():
    Pillow.frombytes("RGB", (1000, 1000), os.urandom(3_000_000)).save(written := io.BytesIO(), "PNG")
    assert len(scale(written.getvalue()).data) < 1_000_000


@pytest.mark.parametrize(
    ("data", "message"),
    [(picture((400, 400))[:100], "damaged"), (picture((9000, 9000), 0, mode="1"), "pixels")],
    ids=["cut", "vast"],
)
def test_a_broken_or_enormous_image_is_refused(data, message):
    with pytest.raises(ToolError, match=message):
        scale(data)


async def test_a_model_that_takes_no_images_gets_a_sentence(engine):
    engine.model.replies(call("shot", colour="red"), "done")
    await engine.serve(tools=[shot], model={"images": False})
    await engine.run()
    assert engine.model.requests[-1].images == []
    assert "you cannot see" in engine.model.requests[-1].results[0]


@pytest.mark.parametrize("status", [400, 500])
async def test_a_refused_image_is_dropped_once_and_the_others_stay(stack, status):
    red, bad, blue = (picture((20, 20), colour) for colour in ("red", "black", "blue"))

    def script(request):
        colours = ["red", "black", "blue"][len(request.results) :]
        if bad in request.images:
            return error(status, "Could not process image")
        return call("shot", colour=colours[0]) if colours else "done"

    stack.model.replies(script)
    await stack.serve(tools=[shot])
    run = await stack.submit()
    assert (await finished(run)).answer == "done"
    assert [request.images for request in stack.model.requests] == [[], [red], [red, bad], [red], [red, blue]]
    assert sum("does not take 1 image" in note for note in await notes(run)) == 1


async def test_images_are_counted_and_stubbed_by_compaction_and_can_be_opened_again(engine):
    turns = [call("shot", colour=colour, side=1000) for colour in ("red", "green", "blue", "white")]
    turns += [call("read_result", call="1.1"), say("done")]
    engine.model.script = lambda request: turns.pop(0) if request.tools else "A summary."
    await engine.serve(tools=[shot], model={"context_window": 8000}, context={"compact_at": 0.45})
    await engine.run()
    asked = [request for request in engine.model.requests if request.tools]
    assert max(len(request.images) for request in asked) < 4
    assert any('An image is not shown here. read_result(call="1.1")' in request.text for request in asked)
    assert asked[-1].images[-1] == picture((1000, 1000), "red")


async def test_an_attached_file_can_be_read_where_it_never_was(stack, tmp_path_factory):
    (path := tmp_path_factory.mktemp("laptop") / "claims.csv").write_text("name,€\nZoë,12\n", encoding="utf-16")
    stack.write_agent()
    submitted = await stack.command("submit", "Sum it", "--attach", str(path))
    path.unlink()
    stack.model.replies(call("read_result", call="claims.csv"), "done")
    await stack.serve()
    await finished(stack.client.run(submitted.stdout.strip()))
    assert 'read_result(call="claims.csv")' in stack.model.requests[0].text
    assert stack.model.requests[-1].results == ["name,€\nZoë,12\n"]


async def test_read_file_opens_an_attached_document_or_image(engine, tmp_path_factory):
    (photo := tmp_path_factory.mktemp("laptop") / "photo.png").write_bytes(picture())
    engine.model.replies(call("read_file", path="city-cabs.pdf") + call("read_file", path="photo.png"), "done")
    await engine.serve(tools=["files"])
    await engine.run(attach=[ROOT / "examples/expenses/receipts/city-cabs.pdf", photo])
    assert "City Cabs" in engine.model.requests[-1].results[0]
    assert engine.model.requests[-1].images == [picture()] * 2


def test_an_attachment_whose_encoding_is_a_guess_says_so(tmp_path):
    (path := tmp_path / "staff.csv").write_bytes("name\nŁukasz\n".encode("cp1250"))
    assert "which is a guess" in read_files([path])["staff.csv"]


async def test_a_file_that_cannot_be_attached_starts_nothing(engine):
    (broken := engine.folder / "broken.png").write_bytes(picture((400, 400))[:100])
    for path, message in ((broken, "damaged"), (engine.folder / "none.pdf", "No such file"), (engine.folder, "a file")):
        with pytest.raises(PerdureError, match=message):
            await engine.submit(attach=[path])
    assert await engine.client.list() == []


async def test_an_mcp_servers_image_reaches_the_model(engine):
    image = {"type": "image", "mimeType": "image/png", "data": base64.b64encode(picture()).decode()}
    engine.model.replies(call("snap"), "done")
    with closing(Gateway()) as gateway:
        gateway.tools = [listing("snap")]
        gateway.answer = lambda exchange: exchange.result({"content": [*text("The front door")["content"], image]})
        await engine.serve(tools=[], mcp={"camera": {"url": gateway.url}})
        await engine.run()
    assert engine.model.requests[-1].results == ["The front door\n[image 1]"]
    assert engine.model.requests[-1].images == [picture()]


@pytest.mark.parametrize(
    ("kind", "mode", "grey"), [("PNG", "I;16", 32_896), ("TIFF", "I;16B", 32_896), ("TIFF", "F", 0.5)]
)
def test_a_grey_of_more_than_eight_bits_stays_grey(kind, mode, grey):
    assert opened(scale(picture(kind=kind, mode=mode, colour=grey)).data).getpixel((0, 0))[0] in (127, 128)


def scan(*colours, kind="TIFF"):
    later = [Pillow.new("RGB", (40, 20), colour) for colour in colours[1:]]
    return picture(colour=colours[0], kind=kind, save_all=True, append_images=later)


async def test_every_page_of_a_tiff_is_shown_whether_it_is_attached_or_read(engine):
    (path := engine.folder / "scan.tiff").write_bytes(scan("red", "lime", "blue"))
    engine.model.replies(call("read_file", path="scan.tiff"), "done")
    await engine.serve(tools=["read_file"])
    await finished(await engine.submit(attach=[path]))
    colours = [opened(each).getpixel((0, 0)) for each in engine.model.requests[-1].images]
    assert colours == [(255, 0, 0), (0, 255, 0), (0, 0, 255)] * 2


def test_an_attached_animation_is_named_for_what_is_shown_of_it(tmp_path):
    (path := tmp_path / "a.gif").write_bytes(scan("red", "blue", kind="GIF"))
    assert list(read_files([path, path])) == ["a.gif, first frame only", "a-2.gif, first frame only"]


@pytest.mark.parametrize(
    ("data", "said"),
    [(scan(*["red"] * 21), "first 20 of its 21 pages"), (scan("red", "blue", kind="GIF"), "first of its 2 frames")],
    ids=["pages", "frames"],
)
async def test_what_is_left_out_of_an_image_is_said(engine, data, said):
    (engine.folder / "a.tif").write_bytes(data)
    engine.model.replies(call("read_file", path="a.tif"), lambda request: request.results[0])
    await engine.serve(tools=["read_file"])
    assert said in (await engine.run()).answer
