#include "worker.h"

#include <errno.h>
#include <pthread.h>
#include <stddef.h>

enum {
    STACK_SIZE = 512 * 1024
};

static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static struct job *queue, *running;
static bool ready;
static void (*prepare_thread)(void), (*tidy_thread)(void);

static void *work(void *unused) {
    prepare_thread();
    pthread_mutex_lock(&turn);
    ready = true;
    pthread_cond_signal(&changed);
    for (;;) {
        while (!queue)
            pthread_cond_wait(&changed, &turn);
        struct job *job = running = queue;
        queue = job->next;
        pthread_mutex_unlock(&turn);
        job->run(job);
        tidy_thread();
        pthread_mutex_lock(&turn);
        running = NULL;
        job->done = true;
        if (job->abandoned)
            job->destroy(job);
    }
    return unused;
}

bool worker_start(void (*prepare)(void), void (*tidy)(void)) {
    pthread_t thread;
    pthread_attr_t attributes;
    prepare_thread = prepare;
    tidy_thread = tidy;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_SIZE);
    int error = pthread_create(&thread, &attributes, work, NULL);
    pthread_attr_destroy(&attributes);
    pthread_mutex_lock(&turn);
    while (!error && !ready)
        pthread_cond_wait(&changed, &turn);
    pthread_mutex_unlock(&turn);
    errno = error;
    return !error;
}

/* What points at `job` in the queue, or else at the queue's end. */
static struct job **place_of(const struct job *job) {
    struct job **place = &queue;
    while (*place && *place != job)
        place = &(*place)->next;
    return place;
}

void worker_submit(struct job *job) {
    pthread_mutex_lock(&turn);
    *place_of(NULL) = job;
    pthread_cond_signal(&changed);
    pthread_mutex_unlock(&turn);
}

bool worker_has_done(const struct job *job) {
    pthread_mutex_lock(&turn);
    bool done = job->done;
    pthread_mutex_unlock(&turn);
    return done;
}

void worker_abandon(struct job *job) {
    pthread_mutex_lock(&turn);
    struct job **place = place_of(job);
    if (*place)
        *place = job->next;
    job->abandoned = true;
    if (job != running)
        job->destroy(job);
    pthread_mutex_unlock(&turn);
}
