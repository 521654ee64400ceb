from torch.distributed.run import main, parse_args

if __name__ == "__main__":
    main()
