/* Checks and times the kernels of this folder on an NVIDIA GPU of compute capability 9.0 or later:
 *
 *     cc -O2 check.c -o check -ldl -lm && ./check
 *
 * It needs only NVIDIA's driver. The arguments are another plan than plan.txt, and another library than libcuda.so.1.
 *
 * A plan is a list of these commands. Arrays are numbered from zero, and are freed after each `run`.
 *
 *     zeros COUNT | random COUNT SEED | file BYTES NAME     adds an array, of floats unless it is from a file
 *     reset ARRAY                                           each launch starts from that array as it is now
 *     parameter COUNT WORD...                               each word is hexadecimal, or @ARRAY for an address
 *     expect ARRAY STRIDE TYPICAL SUM NAME                  the file has every STRIDE-th element, as doubles
 *     run CASE MODE NAME BLOCKS THREADS ROWS ROUNDS         the mode `primal` comes first in its case
 */

#include <dlfcn.h>
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define TOLERANCE 1e-3
#define MOST 64
#define NAME "%255s"

typedef void *Handle;

static int (*cuInit)(unsigned);
static int (*cuDeviceGet)(int *, int);
static int (*cuDeviceGetName)(char *, int, int);
static int (*cuDevicePrimaryCtxRetain)(Handle *, int);
static int (*cuCtxSetCurrent)(Handle);
static int (*cuModuleLoadData)(Handle *, const void *);
static int (*cuModuleGetFunction)(Handle *, Handle, const char *);
static int (*cuModuleUnload)(Handle);
static int (*cuMemAlloc_v2)(uint64_t *, size_t);
static int (*cuMemFree_v2)(uint64_t);
static int (*cuMemcpyHtoD_v2)(uint64_t, const void *, size_t);
static int (*cuMemcpyDtoH_v2)(void *, uint64_t, size_t);
static int (*cuMemcpyDtoD_v2)(uint64_t, uint64_t, size_t);
static int (*cuEventCreate)(Handle *, unsigned);
static int (*cuEventRecord)(Handle, Handle);
static int (*cuEventSynchronize)(Handle);
static int (*cuEventElapsedTime)(float *, Handle, Handle);
static int (*cuLaunchKernel)(Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Handle,
                             void **, void **);

typedef struct {
    uint64_t address;
    /* The copy that each launch starts from, or zero. */
    uint64_t original;
    size_t bytes;
} Array;

typedef struct {
    size_t array, stride;
    double typical, sum;
    char file[256];
} Expected;

static FILE *plan;
static Handle start, stop;
static Array arrays[MOST];
static Expected expected[MOST];
static uint64_t words[MOST][MOST];
static size_t array_count, expected_count, parameter_count;

static void require(int holds, const char *problem, const char *subject) {
    if (!holds) {
        fprintf(stderr, "%s: %s\n", problem, subject);
        exit(2);
    }
}

static void check_status(int status, const char *call) {
    if (status != 0) {
        fprintf(stderr, "the driver gave error %d for %s\n", status, call);
        exit(2);
    }
}

#define CUDA(call) check_status(call, #call)
#define READ(count, ...) require(fscanf(plan, __VA_ARGS__) == (count), "the plan is damaged", #__VA_ARGS__)
#define FIND(name) require((*(void **)&name = dlsym(library, #name)) != NULL, "the driver lacks", #name)

static void open_device(const char *path) {
    void *library = dlopen(path, RTLD_NOW);
    require(library != NULL, "NVIDIA's driver was not found", path);
    FIND(cuInit), FIND(cuDeviceGet), FIND(cuDeviceGetName), FIND(cuDevicePrimaryCtxRetain), FIND(cuCtxSetCurrent);
    FIND(cuModuleLoadData), FIND(cuModuleGetFunction), FIND(cuModuleUnload), FIND(cuLaunchKernel);
    FIND(cuMemAlloc_v2), FIND(cuMemFree_v2), FIND(cuMemcpyHtoD_v2), FIND(cuMemcpyDtoH_v2), FIND(cuMemcpyDtoD_v2);
    FIND(cuEventCreate), FIND(cuEventRecord), FIND(cuEventSynchronize), FIND(cuEventElapsedTime);

    int device;
    char name[256];
    Handle context;
    CUDA(cuInit(0));
    CUDA(cuDeviceGet(&device, 0));
    CUDA(cuDeviceGetName(name, sizeof name, device));
    CUDA(cuDevicePrimaryCtxRetain(&context, device));
    CUDA(cuCtxSetCurrent(context));
    CUDA(cuEventCreate(&start, 0));
    CUDA(cuEventCreate(&stop, 0));
    printf("%s\n", name);
}

static void *zeroed(size_t bytes) {
    void *memory = calloc(bytes + 1, 1);
    require(memory != NULL, "out of memory", "on the host");
    return memory;
}

/* The contents are followed by a zero byte, so that text is a string. */
static void *read_file(const char *name, size_t *bytes) {
    FILE *file = fopen(name, "rb");
    require(file != NULL && fseek(file, 0, SEEK_END) == 0, "cannot open", name);
    *bytes = (size_t)ftell(file);
    rewind(file);
    void *contents = zeroed(*bytes);
    require(fread(contents, 1, *bytes, file) == *bytes, "cannot read", name);
    fclose(file);
    return contents;
}

/* The same as `uniform` in measure.jl. The index counts from one. */
static float uniform(uint64_t seed, uint64_t index) {
    uint64_t bits = ((seed << 32) + index) * UINT64_C(0x9e3779b97f4a7c15);
    bits = (bits ^ bits >> 32) * UINT64_C(0xd6e8feb86659fd93);
    return (float)(bits >> 40) / (1 << 24);
}

/* Frees `contents`. */
static void add_array(void *contents, size_t bytes) {
    require(array_count < MOST, "the plan is damaged", "too many arrays");
    Array *array = &arrays[array_count++];
    *array = (Array){0, 0, bytes};
    CUDA(cuMemAlloc_v2(&array->address, bytes));
    CUDA(cuMemcpyHtoD_v2(array->address, contents, bytes));
    free(contents);
}

static Array *array_at(size_t number) {
    require(number < array_count, "the plan is damaged", "no such array");
    return &arrays[number];
}

static void read_parameter(void) {
    size_t count;
    READ(1, "%zu", &count);
    require(count <= MOST && parameter_count < MOST, "the plan is damaged", "too many parameters");
    for (size_t i = 0; i < count; i++) {
        char word[256];
        READ(1, NAME, word);
        int is_address = word[0] == '@';
        uint64_t number = strtoull(word + is_address, NULL, is_address ? 10 : 16);
        words[parameter_count][i] = is_address ? array_at(number)->address : number;
    }
    parameter_count++;
}

/* Unlike `fmax`, this keeps a NaN. */
static double worse(double a, double b) { return isnan(a) || a > b ? a : b; }

/* The largest error of a listed element, relative to its magnitude plus the mean magnitude. The sum covers the others. */
static double deviation(const Expected *wanted) {
    const Array *array = array_at(wanted->array);
    size_t count = array->bytes / sizeof(float), bytes;
    float *found = zeroed(array->bytes);
    double *listed = read_file(wanted->file, &bytes), worst = 0, sum = 0;
    require(wanted->stride > 0 && bytes == (count + wanted->stride - 1) / wanted->stride * sizeof(double),
            "a file has the wrong size", wanted->file);
    CUDA(cuMemcpyDtoH_v2(found, array->address, array->bytes));
    for (size_t i = 0; i < count; i++) {
        sum += found[i];
        if (i % wanted->stride == 0) {
            double value = listed[i / wanted->stride];
            worst = worse(worst, fabs(found[i] - value) / (fabs(value) + wanted->typical));
        }
    }
    free(found);
    free(listed);
    return worse(worst, fabs(sum - wanted->sum) / (count * wanted->typical));
}

static int compare_times(const void *a, const void *b) {
    return (*(const float *)a > *(const float *)b) - (*(const float *)a < *(const float *)b);
}

/* The median time of a launch, in microseconds. */
static double time_kernel(Handle kernel, unsigned blocks, unsigned threads, unsigned rows, unsigned rounds) {
    float milliseconds[MOST];
    void *parameters[MOST];
    require(rounds >= 1 && rounds <= MOST, "the plan is damaged", "the number of rounds");
    for (size_t i = 0; i < parameter_count; i++) parameters[i] = words[i];
    for (unsigned round = 0; round < rounds; round++) {
        for (Array *array = arrays; array < arrays + array_count; array++) {
            if (array->original) CUDA(cuMemcpyDtoD_v2(array->address, array->original, array->bytes));
        }
        CUDA(cuEventRecord(start, NULL));
        CUDA(cuLaunchKernel(kernel, blocks, 1, 1, threads, rows, 1, 0, NULL, parameters, NULL));
        CUDA(cuEventRecord(stop, NULL));
        CUDA(cuEventSynchronize(stop));
        CUDA(cuEventElapsedTime(&milliseconds[round], start, stop));
    }
    qsort(milliseconds, rounds, sizeof(float), compare_times);
    return 1e3 * milliseconds[rounds / 2];
}

/* Prints a row, and gives whether the results are right. */
static int run(void) {
    static double primal_time;
    char name[256], mode[256], file[256];
    unsigned blocks, threads, rows, rounds;
    READ(7, NAME NAME NAME "%u %u %u %u", name, mode, file, &blocks, &threads, &rows, &rounds);
    require(expected_count > 0, "the plan is damaged", "nothing is expected");
    /* A kernel that faults ends the check, so its name comes first. */
    printf("%-18s %-12s", name, mode);
    fflush(stdout);

    size_t bytes;
    Handle module, kernel;
    char *code = read_file(file, &bytes);
    CUDA(cuModuleLoadData(&module, code));
    CUDA(cuModuleGetFunction(&kernel, module, "kernel"));
    double time = time_kernel(kernel, blocks, threads, rows, rounds), error = 0;
    for (size_t i = 0; i < expected_count; i++) error = worse(error, deviation(&expected[i]));
    if (strcmp(mode, "primal") == 0) primal_time = time;
    printf(" %10.1f %7.2f %8.0e  %s\n", time, time / primal_time, error, error < TOLERANCE ? "ok" : "WRONG");

    for (Array *array = arrays; array < arrays + array_count; array++) {
        CUDA(cuMemFree_v2(array->address));
        if (array->original) CUDA(cuMemFree_v2(array->original));
    }
    CUDA(cuModuleUnload(module));
    free(code);
    array_count = expected_count = parameter_count = 0;
    return error < TOLERANCE;
}

/* Carries out any command but `run`. */
static void prepare(const char *command) {
    size_t count, other;
    char name[256];
    if (strcmp(command, "zeros") == 0) {
        READ(1, "%zu", &count);
        add_array(zeroed(count * sizeof(float)), count * sizeof(float));
    } else if (strcmp(command, "random") == 0) {
        READ(2, "%zu %zu", &count, &other);
        float *values = zeroed(count * sizeof(float));
        for (size_t i = 0; i < count; i++) values[i] = uniform(other, i + 1);
        add_array(values, count * sizeof(float));
    } else if (strcmp(command, "file") == 0) {
        READ(2, "%zu" NAME, &count, name);
        void *contents = read_file(name, &other);
        require(count == other, "a file has the wrong size", name);
        add_array(contents, count);
    } else if (strcmp(command, "reset") == 0) {
        READ(1, "%zu", &count);
        Array *array = array_at(count);
        CUDA(cuMemAlloc_v2(&array->original, array->bytes));
        CUDA(cuMemcpyDtoD_v2(array->original, array->address, array->bytes));
    } else if (strcmp(command, "parameter") == 0) {
        read_parameter();
    } else {
        require(strcmp(command, "expect") == 0 && expected_count < MOST, "the plan is damaged", command);
        Expected *next = &expected[expected_count++];
        READ(5, "%zu %zu %lf %lf" NAME, &next->array, &next->stride, &next->typical, &next->sum, next->file);
    }
}

int main(int count, char **arguments) {
    const char *path = count > 1 ? arguments[1] : "plan.txt";
    require((plan = fopen(path, "r")) != NULL, "cannot open", path);
    open_device(count > 2 ? arguments[2] : "libcuda.so.1");
    printf("%-18s %-12s %10s %7s %8s\n", "kernel", "mode", "time (us)", "ratio", "error");
    int runs = 0, wrong = 0;
    for (char command[256]; fscanf(plan, NAME, command) == 1;) {
        if (strcmp(command, "run") == 0) {
            runs++;
            wrong += !run();
        } else {
            prepare(command);
        }
    }
    fclose(plan);
    require(runs > 0 && array_count == 0, "the plan is incomplete", path);
    printf("%d of %d kernels are wrong\n", wrong, runs);
    fflush(stdout);
    return wrong > 0;
}
