import wgtensor as wg

RECORDS = []
NOT_OPS = [
    wg.autocast,
    wg.autotune,
    wg.capture,
    wg.current_device,
    wg.devices,
    wg.empty_cache,
    wg.enable_grad,
    wg.is_grad_enabled,
    wg.memory_stats,
    wg.no_grad,
    wg.profile,
    wg.reset_peak_memory_stats,
    wg.set_device,
    wg.set_memory_budget,
    wg.synchronize,
]
