//! What every target needs between generic MIR and bytes.
