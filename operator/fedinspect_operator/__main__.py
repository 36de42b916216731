from fedinspect_operator.cli import main

if __name__ == "__main__":
    main()
