"""AWS's side of each contract, on a laptop. `nestling.local.control` is the only public module."""
