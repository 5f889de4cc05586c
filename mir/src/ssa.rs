//! Building and repairing SSA form.
