"""What `make data` runs."""

from ocad.cli.arguments import keyword_command
from ocad.cli.console import Exit, say
from ocad.data.nsl_kdd import URL, NslKdd


def run(*, root: str | None = None, url: str = URL) -> Exit:
    """Download NSL-KDD and check its checksums. The keys root= and url= name another folder or a mirror."""
    data = NslKdd(root=root, url=url, download=True)
    data.fetch()
    say(f"NSL-KDD is in {data.root}")
    return Exit.DONE


if __name__ == "__main__":
    keyword_command(run)()
