from cnn_cli.cli.main import main

main()
