//! Sandbox launchers and the guest's client.
