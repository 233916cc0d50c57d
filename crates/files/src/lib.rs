//! Reading, editing, searching and listing files.
