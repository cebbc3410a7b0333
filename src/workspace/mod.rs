//! Isolated workspaces on jj and git.
