/* Tells collector.c where the tables are. */
stack_maps = ADDR(.llvm_stackmaps);
frame_tables = ADDR(.eh_frame);
frame_tables_end = ADDR(.eh_frame) + SIZEOF(.eh_frame);
