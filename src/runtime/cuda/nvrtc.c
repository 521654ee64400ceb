#include "runtime/cuda/nvrtc.h"

#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "runtime/interruptible.h"

enum { OLDEST_MAJOR = 12, NEWEST_MAJOR = 13, MAX_FOLDERS = 64, NVRTC_INVALID_OPTION = 5 };

// clang-format off
#define NVRTC_FUNCTIONS(X) \
    X(version,    "nvrtcVersion",           (int *major, int *minor)) \
    X(create,     "nvrtcCreateProgram",     (void **program, const char *text, const char *name, int header_count, \
                                             const char *const *headers, const char *const *header_names)) \
    X(destroy,    "nvrtcDestroyProgram",    (void **program)) \
    X(compile,    "nvrtcCompileProgram",    (void *program, int option_count, const char *const *options)) \
    X(log_size,   "nvrtcGetProgramLogSize", (void *program, size_t *size)) \
    X(log,        "nvrtcGetProgramLog",     (void *program, char *log)) \
    X(cubin_size, "nvrtcGetCUBINSize",      (void *program, size_t *size)) \
    X(cubin,      "nvrtcGetCUBIN",          (void *program, char *cubin))
// clang-format on

#define AS_MEMBER(member, symbol, parameters) int(*member) parameters;
static struct { NVRTC_FUNCTIONS(AS_MEMBER) } nvrtc;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static NvrtcFacts found; /* its major is 0 until NVRTC is open */
static char *package_folders[MAX_FOLDERS];
static int package_folder_count;

void nvrtc_add_package_folder(const char *folder) {
    pthread_mutex_lock(&lock);
    if (package_folder_count < MAX_FOLDERS && (package_folders[package_folder_count] = strdup(folder)))
        package_folder_count++;
    pthread_mutex_unlock(&lock);
}

static void *open_in(const char *folder, const char *below, int flags) {
    for (int major = NEWEST_MAJOR; major >= OLDEST_MAJOR; major--) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%s%slibnvrtc.so.%d", folder, below, major);
        void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL | flags);
        if (library) return library;
    }
    return NULL;
}

static void *search(void) {
    void *library = open_in("", "", RTLD_NOLOAD); /* PyTorch's own, which suits the driver */
    for (int index = 0; !library && index < package_folder_count; index++) {
        library = open_in(package_folders[index], "/nvidia/cu13/lib/", 0);
        if (!library) library = open_in(package_folders[index], "/nvidia/cuda_nvrtc/lib/", 0);
    }
    const char *homes[] = {setting("CUDA_HOME"), setting("CUDA_PATH"), "/usr/local/cuda"};
    for (size_t index = 0; !library && index < sizeof homes / sizeof *homes; index++)
        if (homes[index]) library = open_in(homes[index], "/lib64/", 0);
    if (!library) library = open_in("", "", 0);
    return library ? library : dlopen("libnvrtc.so", RTLD_NOW | RTLD_LOCAL);
}

/* NVRTC opens this companion by its bare name, which the loader does not find in a wheel's folder. */
static void open_builtins(const NvrtcFacts *facts) {
    const char *slash = strrchr(facts->path, '/');
    char path[PATH_MAX + 64];
    snprintf(path, sizeof path, "%.*slibnvrtc-builtins.so.%d.%d", slash ? (int)(slash + 1 - facts->path) : 0,
             facts->path, facts->major, facts->minor);
    dlopen(path, RTLD_NOW | RTLD_LOCAL);
}

static ll_status open_nvrtc(ll_error *error) {
    static const char advice[] = "install a CUDA build of PyTorch or `pip install nvidia-cuda-nvrtc`, or set "
                                 "LOWLAND_NVRTC to the path of libnvrtc.so";
    const char *chosen = setting("LOWLAND_NVRTC");
    void *library = chosen ? dlopen(chosen, RTLD_NOW | RTLD_LOCAL) : search();
    if (!library && chosen) return ll_fail(error, LL_UNSUPPORTED, "cannot open LOWLAND_NVRTC: %s", dlerror());
    if (!library) return ll_fail(error, LL_UNSUPPORTED, "GPU kernels need NVRTC, which was not found; %s", advice);
#define RESOLVE(member, symbol, parameters)                                                                            \
    if (!(*(void **)&nvrtc.member = dlsym(library, symbol)))                                                           \
        return ll_fail(error, LL_UNSUPPORTED, "this NVRTC is too old (it lacks %s); %s", symbol, advice);
    NVRTC_FUNCTIONS(RESOLVE)
    NvrtcFacts facts = {0};
    Dl_info info;
    if (dladdr(*(void **)&nvrtc.version, &info)) snprintf(facts.path, sizeof facts.path, "%s", info.dli_fname);
    nvrtc.version(&facts.major, &facts.minor);
    if (facts.major < OLDEST_MAJOR)
        return ll_fail(error, LL_UNSUPPORTED, "NVRTC %d.%d is too old; for %d.0 or later, %s", facts.major, facts.minor,
                       OLDEST_MAJOR, advice);
    open_builtins(&facts);
    found = facts;
    return LL_OK;
}

ll_status nvrtc_find(NvrtcFacts *facts, ll_error *error) {
    pthread_mutex_lock(&lock);
    ll_status status = found.major ? LL_OK : open_nvrtc(error);
    *facts = found;
    pthread_mutex_unlock(&lock);
    return status;
}

enum { MOST_OPTIONS = 6 };

/* It refers to nothing of its caller's, who may be interrupted and leave it behind. */
typedef struct {
    char name[128], arch_option[32];
    int arch;
    void *program;
    Bytes cubin;
    ll_error error;
} Job;

/* Gives how many. The last two save time where NVRTC has them: it need not read the declarations of textures and of the
 * runtime's API, or keep a second copy of what our own cache holds. */
static int list_options(const Job *job, const char *options[MOST_OPTIONS]) {
    const char *all[] = {job->arch_option,     "--std=c++17", "--fmad=false",
                         "--disable-warnings", "--minimal",   "--no-cache"};
    int version = 100 * found.major + found.minor;
    memcpy((void *)options, (const void *)all, sizeof all);
    return MOST_OPTIONS - (version < 1209) - (version < 1204);
}

static Job job_for(const ll_source *source) {
    Job job = {.arch = source->target.cuda_arch};
    snprintf(job.name, sizeof job.name, "%s", source->name);
    /* Hopper's warpgroup instructions exist only in the target that ends in "a". */
    snprintf(job.arch_option, sizeof job.arch_option, "-arch=sm_%d%s", job.arch, job.arch == 90 ? "a" : "");
    return job;
}

static ll_status fail_with_log(void *program, const char *name, ll_error *error) {
    size_t size = 0;
    nvrtc.log_size(program, &size);
    char *log = calloc(size + 1, 1);
    if (log) nvrtc.log(program, log);
    ll_set_error(error, LL_SYSTEM, 0, "NVRTC could not compile the code generated for %s:\n%s", name, log ? log : "");
    free(log);
    return LL_SYSTEM;
}

static ll_status compile(void *program, const Job *job, Bytes *cubin, ll_error *error) {
    const char *options[MOST_OPTIONS];
    int result = nvrtc.compile(program, list_options(job, options), options), arch = job->arch;
    if (result == NVRTC_INVALID_OPTION)
        return ll_fail(error, LL_UNSUPPORTED,
                       "NVRTC %d.%d does not know GPUs of compute capability %d.%d; set LOWLAND_NVRTC to one that does",
                       found.major, found.minor, arch / 10, arch % 10);
    if (result || nvrtc.cubin_size(program, &cubin->size)) return fail_with_log(program, job->name, error);
    cubin->data = malloc(cubin->size);
    if (!cubin->data) return ll_fail(error, LL_NO_MEMORY, "out of memory");
    nvrtc.cubin(program, (char *)cubin->data);
    return LL_OK;
}

/* During its first compile NVRTC 13.0 and older end the process on these signals, and they put the program's handlers
 * back without their flags. So the first compile is of nothing. */
static void warm_up(void) {
    struct sigaction on_interrupt, on_termination;
    void *program = NULL;
    if (nvrtc.create(&program, "#error", "empty.cu", 0, NULL, NULL)) return;
    sigaction(SIGINT, NULL, &on_interrupt);
    sigaction(SIGTERM, NULL, &on_termination);
    nvrtc.compile(program, 0, NULL);
    sigaction(SIGINT, &on_interrupt, NULL);
    sigaction(SIGTERM, &on_termination, NULL);
    nvrtc.destroy(&program);
}

static void work(void *context) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, warm_up);
    Job *job = context;
    job->error.status = compile(job->program, job, &job->cubin, &job->error);
    nvrtc.destroy(&job->program);
}

static void discard(void *job) {
    free(((Job *)job)->cubin.data);
    free(job);
}

static ll_status produce(void *context, Bytes *cubin, ll_error *error) {
    const ll_source *source = context;
    Job *job = malloc(sizeof *job);
    if (job) *job = job_for(source);
    if (!job || nvrtc.create(&job->program, source->text, "kernel.cu", 0, NULL, NULL)) {
        free(job);
        return ll_fail(error, LL_NO_MEMORY, "NVRTC is out of memory");
    }
    if (!run_interruptibly(work, discard, job)) return ll_fail(error, LL_INTERRUPTED, "the compile was interrupted");
    ll_status status = job->error.status;
    if (status != LL_OK && error) *error = job->error;
    *cubin = job->cubin;
    free(job);
    return status;
}

ll_status nvrtc_build(const ll_source *source, Bytes *cubin, ll_error *error) {
    NvrtcFacts facts;
    LL_TRY(nvrtc_find(&facts, error));
    Job job = job_for(source);
    const char *options[MOST_OPTIONS];
    int count = list_options(&job, options);
    CacheKey key = cache_key_start("cubin");
    cache_key_add_text(&key, facts.path);
    cache_key_add(&key, (int[]){facts.major, facts.minor}, 2 * sizeof(int));
    for (int index = 0; index < count; index++) cache_key_add_text(&key, options[index]);
    cache_key_add_text(&key, source->text);
    return cache_fetch(&key, produce, (void *)source, cubin, error);
}
