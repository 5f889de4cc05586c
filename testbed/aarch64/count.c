// A plugin for qemu that counts executed instructions. Debian has no header for the little of the interface it needs.
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

size_t qemu_plugin_tb_n_insns(const void *block);
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id, void (*translated)(uint64_t, void *));
void qemu_plugin_register_vcpu_tb_exec_cb(void *block, void (*executed)(unsigned, void *), int flags, void *data);
void qemu_plugin_register_atexit_cb(uint64_t id, void (*ended)(uint64_t, void *), void *data);

int qemu_plugin_version = VERSION;
static size_t total;

static void executed(unsigned processor, void *count) { total += (size_t)count; }
static void ended(uint64_t id, void *data) { dprintf(1, "instructions=%zu\n", total); }

static void translated(uint64_t id, void *block) {
  qemu_plugin_register_vcpu_tb_exec_cb(block, executed, 0, (void *)qemu_plugin_tb_n_insns(block));
}

int qemu_plugin_install(uint64_t id, const void *info, int argc, char **argv) {
  qemu_plugin_register_vcpu_tb_trans_cb(id, translated);
  qemu_plugin_register_atexit_cb(id, ended, NULL);
  return 0;
}
