"""Install ndfuse as a user would, from a wheel and then from a git URL, and run the demo from each.

It works in a fresh virtual environment outside the checkout. The wheel is built with a C compiler, and the install from
git has none, so they try both forms of the core.
"""

import os
import subprocess
import sysconfig
import tarfile
import venv
import zipfile
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).resolve().parents[1]
NEEDS_AN_EXTRA = {
    "cuda": "nf.ones(1, device='cuda')",
    "distributed": "nf.distributed.all_reduce(nf.ones(1))",
    "onnx": "nf.trace(nf.exp, nf.ones(1)).to_onnx('exp.onnx')",
    "opencl": "nf.ones(1, device='opencl')",
    "viz": "nf.viz",
}
IMPORT_EVERYTHING = "import ndfuse as nf; [getattr(nf, name) for name in dir(nf) if name != 'viz']"


def check_contents(sdist: Path, wheel: Path) -> None:
    sources = ROOT / "src"
    files = (path for path in (sources / "ndfuse").rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    package = {path.relative_to(sources).as_posix() for path in files}
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
    differing = package ^ {name for name in names if ".dist-info/" not in name}
    difference = {name for name in differing if "/_compiled/" not in name or name.endswith(".py")}
    assert not difference, f"the wheel and src/ differ in {sorted(difference)}"
    assert any(name.endswith("licenses/LICENSE") for name in names), "the wheel lacks the licence"
    with tarfile.open(sdist) as archive:
        top = {name.split("/")[1] for name in archive.getnames()}
    assert top >= {"LICENSE", "Makefile", "README.md", "docs", "examples", "tests", "tools"}, (
        f"the sdist has only {top}"
    )
    assert not {name for name in top if name.startswith(".")} - {".ci", ".gitignore"}, f"the sdist has {top}"


def check_installation(folder: Path) -> None:
    venv.create(folder / "venv", with_pip=True)
    scripts = Path(sysconfig.get_path("scripts", "venv", {"base": folder / "venv"}))
    python, pip = scripts / "python", (scripts / "python", "-m", "pip", "install", "--quiet")
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    users = inherited | {"PATH": str(scripts), "NDFUSE_CACHE_DIR": str(folder / "kernels")}

    def run(*command: str | Path, env: dict[str, str] = inherited) -> None:
        subprocess.run(command, cwd=folder, env=env, check=True)

    def check_core(wanted: str) -> None:
        info = subprocess.run(
            [scripts / "ndfuse", "info"], cwd=folder, env=users, capture_output=True, text=True
        ).stdout
        assert f"core: {wanted}" in info, info

    run(*pip, "build")
    run(python, "-m", "build", "--quiet", "--outdir", "dist", ROOT)  # the wheel is built from the sdist
    (sdist,), (wheel,) = folder.glob("dist/*.tar.gz"), folder.glob("dist/*.whl")
    check_contents(sdist, wheel)

    run(*pip, "--no-compile", wheel, env=users)
    check_core("compiled")
    run(scripts / "ndfuse", "demo", env=users)
    run(python, "-c", IMPORT_EVERYTHING, env=users)
    for extra, use in NEEDS_AN_EXTRA.items():
        command = python, "-c", f"import ndfuse as nf; {use}"
        error = subprocess.run(command, cwd=folder, env=users, capture_output=True, text=True).stderr
        assert f"ndfuse[{extra}]" in error.strip().rpartition("\n")[2], f"without [{extra}], `{use}` says:\n{error}"

    if (ROOT / ".git").exists():  # an unpacked sdist has no URL
        no_compiler = inherited | {"CC": str(folder / "missing")}
        run(*pip, "--no-compile", "--force-reinstall", "--no-deps", f"git+{ROOT.as_uri()}", env=no_compiler)
        check_core("Python")
        run(scripts / "ndfuse", "demo", env=users)


if __name__ == "__main__":
    with TemporaryDirectory() as name:
        check_installation(Path(name))
