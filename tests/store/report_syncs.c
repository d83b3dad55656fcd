/* Loaded with LD_PRELOAD, this tells the test of every sync, SQLite's included, and waits while the test takes note.
 * The real disk is never synced, because the test's model of it is all that counts. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static pthread_mutex_t one_at_a_time = PTHREAD_MUTEX_INITIALIZER;

int report(const char *event, int descriptor) {
    int test = atoi(getenv("REPORT_TO"));
    char answer;
    pthread_mutex_lock(&one_at_a_time);
    if (dprintf(test, "%d %s\n", descriptor, event) < 0 || read(test, &answer, 1) != 1)
        abort();
    pthread_mutex_unlock(&one_at_a_time);
    return 0;
}

int fsync(int descriptor) { return report("fsync", descriptor); }
int fdatasync(int descriptor) { return report("fsync", descriptor); }
int syncfs(int descriptor) { return report("syncfs", descriptor); }
