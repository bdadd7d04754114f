import zipfile

from perdure.toolsets.documents.parser import parsed


def document_text(path):
    """By the parser alone, with no process around it."""
    with path.open("rb") as file:
        return parsed(path.suffix[1:], file).decode().partition("\0")[0]


def put(context, name, content):
    (file := context.workspace / name).parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(content.encode() if isinstance(content, str) else content)
    return file


def rewrite(path, member, old, new):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    assert old in members[member]
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data.replace(old, new) if name == member else data)
