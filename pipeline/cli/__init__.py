"""The command line."""


def main() -> None:
    from spectrail.cli.app import run

    run()
