/* The kernel that copies between strided and dense buffers. */
#include "opencl/driver.h"

enum { ROUNDED_THREADS = 256 }; /* so that the driver can choose a good workgroup */

_Static_assert(sizeof(tw_strided_layout) == (5 + 2 * 17) * sizeof(cl_long), "the source spells out this layout");

static const char source[] =
    "typedef struct { long offset, count, unit, scatters, rank, sizes[17], strides[17]; } layout;\n"
    "kernel void rearrange(global uchar *strided, global uchar *dense, layout l) {\n"
    "  long i = get_global_id(0), rest = i, place = l.offset;\n"
    "  if (i >= l.count) return;\n"
    "  for (int d = 0; d < l.rank; rest /= l.sizes[d++]) place += rest % l.sizes[d] * l.strides[d];\n"
    "  global uchar *from = l.scatters ? dense + i * l.unit : strided + place;\n"
    "  global uchar *to = l.scatters ? strided + place : dense + i * l.unit;\n"
    "  if (l.unit == 1) *to = *from;\n"
    "  if (l.unit == 2) *(global ushort *)to = *(global ushort *)from;\n"
    "  if (l.unit == 4) *(global uint *)to = *(global uint *)from;\n"
    "  if (l.unit == 8) *(global ulong *)to = *(global ulong *)from;\n"
    "}\n";

static tw_status build(tw_opencl_driver *cl, tw_error **error) {
    cl_program program;
    cl_int result;
    TW_TRY(tw_opencl_build(cl, source, &program, error));
    cl->rearrange = cl->api.create_kernel(program, "rearrange", &result);
    cl->api.release_program(program);
    return tw_opencl_check(result, "make a kernel", error);
}

static tw_status launch(const tw_stream *stream, cl_mem strided, cl_mem dense, const tw_strided_layout *layout,
                        tw_error **error) {
    tw_opencl_driver *cl = tw_opencl_of(stream);
    if (!cl->rearrange) TW_TRY(build(cl, error));
    const size_t threads = (size_t)tw_round_up(layout->count, ROUNDED_THREADS);
    cl_int result = cl->api.set_argument(cl->rearrange, 0, sizeof(cl_mem), &strided);
    if (!result) result = cl->api.set_argument(cl->rearrange, 1, sizeof(cl_mem), &dense);
    if (!result) result = cl->api.set_argument(cl->rearrange, 2, sizeof *layout, layout);
    if (!result) result = cl->api.launch(stream->handle, cl->rearrange, 1, NULL, &threads, NULL, 0, NULL, NULL);
    return tw_opencl_check(result, "copy a strided tensor", error);
}

tw_status tw_opencl_rearrange(const tw_stream *stream, tw_memory strided, tw_memory dense,
                              const tw_strided_layout *layout, tw_error **error) {
    pthread_mutex_lock(&tw_opencl_of(stream)->lock);
    const tw_status status = launch(stream, strided, dense, layout, error);
    pthread_mutex_unlock(&tw_opencl_of(stream)->lock);
    return status;
}
