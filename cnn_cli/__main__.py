"""The entry point. It handles a Ctrl-C that comes while the rest is still being imported."""


def main() -> None:
    try:
        from cnn_cli.cli.startup import lasting_imports

        with lasting_imports():
            from cnn_cli.cli.main import main as run_command

        run_command()
    except KeyboardInterrupt:
        from signal import SIGINT

        from cnn_cli import interrupts

        # Python's own handler raised it, before ours was set.
        if not interrupts.received:
            interrupts.received.add(SIGINT)
            interrupts.die_after_ctrl_c()
        raise SystemExit(interrupts.INTERRUPTED) from None


if __name__ == "__main__":
    main()
