"""The `compile` command."""

from spectrail.cli.output import AsJson, say, say_json, tell


def compile(as_json: AsJson = False) -> None:
    """Compile all the kernels now, and save them beside the installed code. It takes minutes.

    Run it when an image is built, so that its containers compile nothing.
    """
    from spectrail.precompile import compile_kernels

    result = compile_kernels(lambda job: tell(f"Compiling for {job}."))
    if as_json:
        return say_json(result)
    say(f"{result['kernels']:,} kernels are saved under {result['folder']}.")
    if result["missed"]:
        say(f"These will be compiled when first used: {', '.join(result['missed'])}.")
