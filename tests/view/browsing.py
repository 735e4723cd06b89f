"""Headless Chromium and JupyterLab on loopback, neither of which reaches further."""

import contextlib
import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import time

import pytest

QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
OFFLINE_LAB = {
    "LabApp": {
        "news_url": None,
        "check_for_updates_class": "jupyterlab.NeverCheckForUpdate",
        "extension_manager": "readonly",
        "expose_app_in_browser": True,
    },
    "LanguageServerManager": {"autodetect": False},
    "ServerApp": {
        "ip": "127.0.0.1",
        "port_retries": 0,
        "allow_root": True,
        "terminals_enabled": False,
        "tornado_settings": {"page_config_data": {"buildCheck": False}},
        "log_level": "WARN",
    },
}
UNWANTED_PLUGINS = (
    "@jupyterlab/apputils-extension:announcements",
    "@jupyterlab/extensionmanager-extension",
)


@contextlib.contextmanager
def chromium_page(width=1100, height=720):
    """Yield a page that lists its `errors` and `requests`."""
    sync_api = pytest.importorskip("playwright.sync_api")
    if (chromium := shutil.which("chromium") or shutil.which("chromium-browser")) is None:
        pytest.skip("Chromium is not on PATH")
    sync_api.expect.set_options(timeout=60_000)
    with sync_api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET)
        page = browser.new_page(viewport={"width": width, "height": height})
        page.set_default_timeout(120_000)
        page.errors, page.requests = [], []
        page.on("console", lambda line: line.type == "error" and page.errors.append(line.text))
        page.on("pageerror", lambda error: page.errors.append(str(error)))
        page.on("request", lambda request: page.requests.append(request.url))
        yield page


@contextlib.contextmanager
def running_notebook(page, folder, source):
    """Run a notebook of one cell, explore.ipynb, in JupyterLab; yield the server's address."""
    nbformat = pytest.importorskip("nbformat")
    pytest.importorskip("jupyterlab")
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    cells = [nbformat.v4.new_code_cell(source)]
    notebook = nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": kernel})
    nbformat.write(notebook, folder / "explore.ipynb")
    (settings := folder / "jupyter/labconfig").mkdir(parents=True)
    disabled = {"disabledExtensions": dict.fromkeys(UNWANTED_PLUGINS, True)}
    (settings / "page_config.json").write_text(json.dumps(disabled))
    (settings.parent / "jupyter_server_config.json").write_text(json.dumps(OFFLINE_LAB))
    names = [f"JUPYTER_{kind}_DIR" for kind in ("CONFIG", "DATA", "RUNTIME")]
    environment = os.environ | dict.fromkeys([*names, "IPYTHONDIR"], str(settings.parent))
    environment["JUPYTER_TOKEN"] = token = secrets.token_hex()
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    start = [sys.executable, "-m", "jupyterlab", "--no-browser", f"--port={port}"]
    with subprocess.Popen(start, cwd=folder, env=environment) as server:
        try:
            while not _listening(port):
                assert server.poll() is None, "JupyterLab did not start"
                time.sleep(0.1)
            page.goto(f"http://127.0.0.1:{port}/doc/tree/explore.ipynb?token={token}")
            page.wait_for_function(
                "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status"
                " == 'idle'"
            )
            page.evaluate("jupyterapp.shell.collapseLeft()")
            command(page, "notebook:hide-all-cell-code")
            command(page, "notebook:run-all-cells")
            yield f"http://127.0.0.1:{port}/"
        finally:
            server.terminate()


def command(page, name, **arguments):
    """Run one of JupyterLab's commands to its end."""
    page.evaluate("async call => { await jupyterapp.commands.execute(...call) }", [name, arguments])


def _listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
