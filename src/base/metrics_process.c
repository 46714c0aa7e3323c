#include "metrics_process.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#include "dimserve/base/metrics.h"

static usec_t started;

__attribute__((constructor)) static void note_start(void)
{
    started = clock_wall();
}

double process_cpu_seconds(void)
{
    return (double)clock() / CLOCKS_PER_SEC;
}

static void write_memory(struct buf *out)
{
    FILE *file = fopen("/proc/self/statm", "re");
    if (!file)
        return;
    char line[128];
    if (fgets(line, sizeof line, file)) {
        double page = (double)sysconf(_SC_PAGESIZE);
        char *rest;
        metrics_write_gauge(out, "process_virtual_memory_bytes", "Address space in use.",
                            strtod(line, &rest) * page);
        metrics_write_gauge(out, "process_resident_memory_bytes", "Memory in use.",
                            strtod(rest, NULL) * page);
    }
    (void)fclose(file);
}

static void write_open_files(struct buf *out)
{
    DIR *directory = opendir("/proc/self/fd");
    if (!directory)
        return;
    int count = -1; /* the directory itself is one */
    for (const struct dirent *entry; (entry = readdir(directory));)
        count += entry->d_name[0] != '.';
    closedir(directory);
    metrics_write_gauge(out, "process_open_fds", "Open file descriptors.", count);
}

void process_write_gauges(struct buf *out)
{
    write_memory(out);
    write_open_files(out);
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        metrics_write_gauge(out, "process_max_fds", "The limit on open file descriptors.",
                            (double)files.rlim_cur);
    metrics_write_gauge(out, "process_start_time_seconds", "When the process began, since 1970.",
                        (double)started / SECOND);
}
