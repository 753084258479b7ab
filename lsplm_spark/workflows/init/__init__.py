"""`lsplm init`: a source goes into `proposal.propose_config`, and a first configuration comes out."""
