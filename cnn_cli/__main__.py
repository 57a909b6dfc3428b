"""The program's first lines, which are ready for a Ctrl-C while the rest is still imported."""


def main() -> None:
    try:
        from cnn_cli.cli.main import main as run_command

        run_command()
    except KeyboardInterrupt:
        raise SystemExit(130) from None


if __name__ == "__main__":
    main()
