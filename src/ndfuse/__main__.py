from ndfuse.cli import main

raise SystemExit(main())
