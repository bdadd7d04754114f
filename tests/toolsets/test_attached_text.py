"""Attached text files, as `read_file` gives them."""

from perdure.testing import call


async def test_a_model_is_told_that_it_cannot_decode_an_attachment_again(stack, tmp_path_factory):
    (file := tmp_path_factory.mktemp("desk") / "staff.csv").write_bytes("Łukasz;Łódź\n".encode("cp1250"))
    stack.model.replies(call("read_file", path="staff.csv", encoding="cp1250"), "done")
    await stack.serve(tools=["files"])
    await (await stack.submit(attach=[file])).wait()
    assert "`encoding` has no effect" in stack.model.requests[-1].results[0]
