/* What keeps a launch from being probed, whatever its kernel is. */
#ifndef NEUTRINO_HOOK_LAUNCH_OBSTACLE_H
#define NEUTRINO_HOOK_LAUNCH_OBSTACLE_H

enum obstacle {
    OBSTACLE_NONE,
    OBSTACLE_OTHER_CONTEXT,
    OBSTACLE_NODE_REMOVED,
    OBSTACLE_NODE_UPDATED_BY_DEVICE,
    OBSTACLE_CHILD_NOT_CLONED,
    OBSTACLE_GRAPH_LAUNCHED_BY_DEVICE,
    OBSTACLE_GRAPH_REORDERED,
};

const char *obstacle_message(enum obstacle obstacle);

#endif
