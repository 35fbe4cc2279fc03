/* User objects. Each is a piece of work that does nothing, so graphs and their launches hold it as they hold
 * any other. */
#include "cpu/driver/graph/graph.h"

#include "base/thread.h"

struct CUuserObject_st {
    struct work work;
    CUhostFn destructor;
    void *data;
    uint64_t programs_references;
};

static struct buffer objects;

static uint64_t hold(const struct work *work, uint64_t start_ns)
{
    (void)work, (void)start_ns;
    return 0;
}

static void *destruct(void *copy)
{
    const struct CUuserObject_st *object = copy;
    caller.in_callback = true;
    object->destructor(object->data);
    free(copy);
    return NULL;
}

/* The destructor may want a lock that the releasing thread holds. */
static void destroy(struct work *work)
{
    pthread_t thread;
    struct CUuserObject_st *copy = malloc(sizeof *copy);
    list_remove(&objects, work);
    if (copy && thread_spawn(&thread, 0, destruct, memcpy(copy, work, sizeof *copy)) == 0) {
        pthread_detach(thread);
        return;
    }
    free(copy);
    warn_user("the destructor of a user object cannot be run: out of resources");
}

CUresult cuUserObjectCreate(CUuserObject *result, void *data, CUhostFn destructor, unsigned count,
                            unsigned flags)
{
    ENTER();
    REQUIRE(result && destructor && count > 0 && count <= INT32_MAX &&
            flags == CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
    CUuserObject object =
        work_new((struct work){.unit = UNIT_HOST, .run = hold, .destroy = destroy}, sizeof *object);
    if (!object || !list_add(&objects, object)) {
        free(object);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *object = (struct CUuserObject_st){object->work, destructor, data, count};
    *result = object;
    return CUDA_SUCCESS;
}

/* However many the program has, they count as one on the work. */
static void drop(CUuserObject object, unsigned count)
{
    if ((object->programs_references -= count) == 0)
        work_release(&object->work);
}

static CUresult check_owned(CUuserObject object, unsigned count)
{
    REQUIRE(count > 0 && list_has(&objects, object) && object->programs_references >= count);
    return CUDA_SUCCESS;
}

CUresult cuUserObjectRetain(CUuserObject object, unsigned count)
{
    ENTER();
    REQUIRE(count > 0 && count <= INT32_MAX && list_has(&objects, object));
    if (object->programs_references == 0)
        work_retain(&object->work);
    object->programs_references += count;
    return CUDA_SUCCESS;
}

CUresult cuUserObjectRelease(CUuserObject object, unsigned count)
{
    ENTER();
    TRY(check_owned(object, count));
    drop(object, count);
    return CUDA_SUCCESS;
}

static bool keep(CUgraph graph, struct work *object)
{
    return list_add(&graph->objects, object) && work_retain(object);
}

CUresult cuGraphRetainUserObject(CUgraph graph, CUuserObject object, unsigned count, unsigned flags)
{
    ENTER();
    TRY(handle_check(HANDLE_GRAPH, graph));
    REQUIRE(count > 0 && flags <= CU_GRAPH_USER_OBJECT_MOVE && list_has(&objects, object));
    if (flags)
        TRY(check_owned(object, count));
    for (unsigned i = 0; i < count; i++)
        if (!keep(graph, &object->work))
            return CUDA_ERROR_OUT_OF_MEMORY;
    if (flags)
        drop(object, count);
    return CUDA_SUCCESS;
}

CUresult cuGraphReleaseUserObject(CUgraph graph, CUuserObject object, unsigned count)
{
    ENTER();
    TRY(handle_check(HANDLE_GRAPH, graph));
    for (; count > 0; count--) {
        REQUIRE(list_remove(&graph->objects, object));
        work_release(&object->work);
    }
    return CUDA_SUCCESS;
}

void graph_release_objects(CUgraph graph)
{
    EACH_POINTER (struct work *, object, graph->objects)
        work_release(object);
    buffer_free(&graph->objects);
}

bool graph_copy_objects(CUgraph to, CUgraph from)
{
    graph_release_objects(to);
    EACH_POINTER (struct work *, object, from->objects)
        if (!keep(to, object))
            return false;
    return true;
}

void graph_hold_objects(CUgraph graph, CUstream stream, struct task *end)
{
    EACH_POINTER (struct work *, object, graph->objects) {
        struct task *holder = task_new(object, stream);
        if (!holder) {
            context_fault(stream->context, CUDA_ERROR_OUT_OF_MEMORY);
            return;
        }
        task_after(holder, end);
        task_start(holder);
        task_release(holder);
    }
}
