#include "hook/launch/obstacle.h"

const char *obstacle_message(enum obstacle obstacle)
{
    switch (obstacle) {
    case OBSTACLE_OTHER_CONTEXT:
        return "its function belongs to another context than its stream, or than the calling thread";
    case OBSTACLE_NODE_REMOVED:
        return "its node was removed from the graph that was instantiated";
    case OBSTACLE_NODE_UPDATED_BY_DEVICE:
        return "its graph node can be updated from the device";
    case OBSTACLE_CHILD_NOT_CLONED:
        return "its child graph allocates memory or has conditional nodes, so it cannot be cloned; add its "
               "nodes to the parent graph";
    case OBSTACLE_GRAPH_LAUNCHED_BY_DEVICE:
        return "its graph can be launched from the device";
    case OBSTACLE_GRAPH_REORDERED:
        return "its graph was updated from one whose nodes were added in another order";
    default:
        return "";
    }
}
