"""A wheel and a git install both work from a folder that has a models/ of its own."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect

import heedmap
from tests.browser.driver import serving

ROOT = Path(__file__).parents[2]
PIP = [sys.executable, "-m", "pip", "-q"]


def run(*command, **settings):
    done = subprocess.run(command, capture_output=True, text=True, **settings)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("kind", ["wheel", "git"])
def test_an_installed_copy_explains_and_serves(kind, page, tmp_path):
    source, site, work = (tmp_path / name for name in ("source", "site", "work"))
    shutil.copytree(
        ROOT, source, symlinks=True, ignore=shutil.ignore_patterns(".venv*", ".git", ".*cache", "*.egg-info")
    )
    if kind == "wheel":
        run(*PIP, "wheel", "--no-deps", "--no-build-isolation", "-w", tmp_path, source)
        requirement = next(tmp_path.glob("*.whl"))
    else:
        for step in (["init"], ["add", "."], ["commit", "-m", "Copy"]):
            run("git", "-c", "user.name=test", "-c", "user.email=test@localhost", *step, cwd=source)
        requirement = f"git+{source.as_uri()}"
    run(*PIP, "install", "--no-deps", "--no-build-isolation", "--target", site, requirement)
    shutil.rmtree(source)
    (work / "models").mkdir(parents=True)
    (work / "models" / "__init__.py").write_text("raise SystemExit('the wrong models')")

    command, env = [site / "bin" / "heedmap"], {"PYTHONPATH": str(site)}
    assert run(sys.executable, "-c", "import heedmap.app; print(heedmap.app.__file__)", env=env).startswith(str(site))
    run(*command, "explain", "pronouncer", "--source=knight", "--out=why.json", "--out=why.html", cwd=work, env=env)
    assert heedmap.read(work / "why.json").prediction["output"] == "N AY1 T"
    shipped = [file.relative_to(ROOT) for file in (ROOT / "assets").rglob("*.*") if "__pycache__" not in file.parts]
    assert [file for file in shipped if not (site / "heedmap" / file).exists()] == []
    with serving(command=command, env=env, cwd=work) as address:
        page.goto(f"{address}/qa")
        expect(page.locator(".hm-answer")).to_have_text("1932")
