"""Packages for the loopback index, as npm's registry and PyPI serve them."""

import base64
import hashlib
import io
import json
import tarfile
import zipfile

from tests.support.repository import write_files


def zipped(file, files):
    file.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(file, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)


def tarred(file, files):
    file.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(file, "w:gz") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))


def publish_for_node(index, name, *versions):
    """Each version exports its number."""
    listed = {}
    for version in versions:
        package, file = {"name": name, "version": version}, index.folder / f"-/{name}-{version}.tgz"
        code = f"module.exports = '{version}'"
        tarred(file, {"package/package.json": json.dumps(package), "package/index.js": code})
        checksum = base64.b64encode(hashlib.sha512(file.read_bytes()).digest()).decode()
        dist = {"tarball": f"{index.url}/-/{file.name}", "integrity": f"sha512-{checksum}"}
        dist["shasum"] = hashlib.sha1(file.read_bytes()).hexdigest()
        listed[version] = {**package, "dist": dist}
    times = dict.fromkeys(("modified", *versions), "2020-01-01T00:00:00.000Z")
    listing = {"name": name, "dist-tags": {"latest": versions[-1]}, "versions": listed, "time": times}
    write_files(index.folder, {name: json.dumps(listing)})


def publish_for_python(index, name, *versions, requires=""):
    """Each version holds its number as VERSION."""
    for version in versions:
        about = f"{name}-{version}.dist-info"
        needs = requires and f"Requires-Dist: {requires}\n"
        files = {
            f"{name}.py": f"VERSION = '{version}'",
            f"{about}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}",
            f"{about}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        }
        files[f"{about}/RECORD"] = "".join(f"{file},,\n" for file in (*files, f"{about}/RECORD"))
        zipped(index.folder / f"simple/{name}/{name}-{version}-py3-none-any.whl", files)
