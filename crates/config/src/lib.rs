//! `outboard.yaml`: reading, layering and trust.
