"""Builds the site with launch/site, and holds it against the pages, the headers and the package."""

import inspect
import json
import re
import subprocess
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

import shardex as sx

ROOT = Path(__file__).parents[2]
HEADERS = sorted(ROOT.glob("*/include/shardex/*.h"))


class Html(HTMLParser):
    def __init__(self, path: Path) -> None:
        super().__init__()
        self.ids, self.links, self.loads, self.text = set(), [], [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attrs):
        attributes = dict(attrs)
        self.ids.add(attributes.get("id"))
        if (url := attributes.get("href") or attributes.get("src")) is not None:
            (self.links if tag == "a" else self.loads).append(url)

    def handle_data(self, data):
        self.text += data


def squeezed(text: str) -> str:
    return re.sub(r"[\s`]", "", text)


def run_site(*arguments):
    command = [ROOT / "launch/site", *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=900, check=False)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    done = run_site(folder)
    assert (done.returncode, done.stdout) == (0, f"{folder}/index.html\n"), done.stderr
    return folder


@pytest.fixture(scope="module")
def pages(site):
    # 404.html is for a server, and has absolute links.
    return {path: Html(path) for path in site.rglob("*.html") if path.name != "404.html"}


@pytest.fixture(scope="module")
def searchable(site):
    """Where the search index leads, for each of its titles."""
    entries = json.loads((site / "search/search_index.json").read_text())["docs"]
    found = {}
    for entry in entries:
        found.setdefault(re.sub(r"<[^>]*>", "", entry["title"]), []).append(entry["location"])
    return found


def test_links_and_pictures_lead_somewhere(pages):
    for path, page in pages.items():
        for url in map(urlsplit, page.links + page.loads):
            if not url.netloc:
                target = (path.parent / unquote(url.path)).resolve() if url.path else path
                assert target.is_file(), f"{path}: {url.path}"
                assert not url.fragment or unquote(url.fragment) in pages[target].ids, (path, url)


def test_nothing_is_loaded_from_another_host(site, pages):
    assert [url for page in pages.values() for url in page.loads if urlsplit(url).netloc] == []
    for path in site.rglob("*.css"):
        assert not re.search(r"@import|url\(['\"]?(https?:)?//", path.read_text()), path


def test_navigation_has_its_order(site):
    tabs = re.findall(r'class="md-tabs__link">\s*(\w+)', (site / "index.html").read_text())
    assert tabs == ["Home", "Tutorials", "Guides", "Concepts", "Reference", "Project"]


def test_linked_sources_are_shown_whole(site, pages):
    for name in ("launch/examples/experts.cpp", "launch/packages.txt"):
        assert squeezed((ROOT / name).read_text()) in squeezed(pages[site / f"{name}.html"].text)


@pytest.mark.parametrize("header", HEADERS, ids=lambda header: header.name)
def test_every_public_comment_is_in_the_reference(header, site, pages):
    if header.name == "shardex.h":
        pytest.skip("it declares nothing")
    detail = r"^namespace detail \{\n(?:[^\n]*\n\}$|.*?^\}  // namespace detail$)"
    public = re.sub(detail + r"|^ private:$.*?^\};", "", header.read_text(), flags=re.M | re.S)
    shown = squeezed(pages[site / f"reference/cpp/{header.name}.html"].text)
    for comment in re.findall(r"///<? (.*)", public):
        assert squeezed(comment) in shown, comment
    bodies = r"//.*|[{=:] .*|^ {4}.*|^  (?:return|const detail|\(void\)).*"
    declarations = re.sub(bodies, "", public, flags=re.M)
    for name in re.findall(r"\b(\w+)\(", declarations):
        assert name in shown, name


def test_every_python_name_is_in_the_reference_with_its_docstring(site, pages, searchable):
    for name in sx.__all__:
        (location,) = [at for at in searchable[name] if at.endswith(f"#shardex.{name}")]
        page, value = pages[site / location.partition("#")[0]], getattr(sx, name)
        documented = {name: value}
        if inspect.isclass(value):
            documented |= {f"{name}.{k}": v for k, v in vars(value).items() if k[0] != "_"}
        for path, member in documented.items():
            assert f"shardex.{path}" in page.ids
            if inspect.isfunction(member) or isinstance(member, type | property):
                summary = (member.__doc__ or "").partition("\n\n")[0]
                assert squeezed(summary) in squeezed(page.text), path
        assert "->Call" not in squeezed(page.text).replace("->Callable", "")


def test_search_has_the_names_of_both_languages(searchable):
    def folders(title):
        return {location.rpartition("/")[0] for location in searchable[title]}

    assert folders("from_local") == {"reference/cpp", "reference/python"}
    for title in ("Tensor::reshard", "WorldOptions", "paddle::strided_slice", "parse_mesh"):
        assert folders(title) == {"reference/cpp"}
    assert folders("getitem") == {"reference/python"}


def test_a_folder_with_other_files_is_refused(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    done = run_site(tmp_path)
    assert done.returncode == 2
    assert "holds files that would be lost" in done.stderr
    assert (tmp_path / "notes.txt").read_text() == "mine"
