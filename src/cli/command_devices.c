/* tilewright devices */
#include "cli/command.h"
#include "cli/session/outcome.h"

static void print_row(const tw_device_info *device, void *unused) {
    (void)unused;
    printf("%-9s ", device->id);
    if (device->is_available)
        print_hardware(device);
    else
        printf("unavailable: %s", device->note);
    if (device->memory_bytes) printf(", %.1f GiB", (double)device->memory_bytes / (1 << 30));
    putchar('\n');
}

static void add_object(const tw_device_info *device, void *list) {
    if (json_array_append_new(list, json_pack("{s:s, s:b, s:s?, s:s?, s:b, s:i, s:I, s:s?}", "id", device->id,
                                              "available", device->is_available, "name", device->name, "architecture",
                                              device->architecture, "gpu", device->is_gpu, "units", device->units,
                                              "memory_bytes", (json_int_t)device->memory_bytes, "note", device->note)))
        require_json(NULL);
}

static int list_devices(const settings *given) {
    session s = {.settings = given};
    json_t *list = given->json ? require_json(json_array()) : NULL;
    require(&s, tw_list_devices(list ? add_object : print_row, list, &s.error));
    if (list) print_json(require_json(json_pack("{s:o}", "devices", list)));
    return 0;
}

const command devices_command = {
    .name = "devices",
    .operands = "",
    .summary = "List the devices, and say why a backend has none",
    .examples = "  tilewright devices\n",
    .options = OPTIONS_JSON,
    .run = list_devices,
};
