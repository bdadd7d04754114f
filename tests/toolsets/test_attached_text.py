"""Attached text files, as `read_file` gives them."""

from perdure.testing import call


async def test_a_model_is_told_that_it_cannot_decode_an_attachment_again(engine, tmp_path_factory):
    (file := tmp_path_factory.mktemp("desk") / "staff.csv").write_bytes("Łukasz;Łódź\n".encode("cp1250"))
    engine.model.replies(call("read_file", path="staff.csv", encoding="cp1250"), "done")
    await engine.serve(tools=["files"])
    await (await engine.submit(attach=[file])).wait()
    assert "`encoding` has no effect" in engine.model.requests[-1].results[0]
