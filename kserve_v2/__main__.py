from kserve_v2.cli import main

raise SystemExit(main())
