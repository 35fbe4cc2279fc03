// churn ALLOCATIONS ROUNDS: keeps many allocations, and replaces some of them before each launch. The
// launches take turns on two streams, and nothing waits for them until the end. Each is given addresses, and
// the number of them that the host's own list says are allocated is printed.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <random>
#include <vector>

enum { QUESTIONS = 256, BYTES = 200 };

extern "C" __global__ void ask(const char *const *addresses)
{
    const char *address = addresses[threadIdx.x];
    asm volatile("{ .reg .b64 unused; brev.b64 unused, %0; }" ::"l"(address));
}

int main(int, char **argv)
{
    size_t count = atoi(argv[1]), rounds = atoi(argv[2]);
    std::mt19937 random(1);
    std::vector<char *> live(count), freed;
    std::map<char *, bool> is_live;
    cudaStream_t streams[2];
    char **questions;
    for (cudaStream_t &stream : streams)
        cudaStreamCreate(&stream);
    cudaMallocHost(&questions, rounds * QUESTIONS * sizeof *questions);
    for (char *&start : live) {
        cudaMalloc(&start, BYTES);
        is_live[start] = true;
    }
    for (size_t round = 0; round < rounds; round++) {
        for (int change = 0; change < 100; change++) {
            char *&start = live[random() % count];
            cudaFreeAsync(start, streams[0]);
            is_live[start] = false;
            freed.push_back(start);
            cudaMallocAsync(&start, BYTES, streams[0]);
            is_live[start] = true;
        }
        int allocated = 0;
        for (int i = 0; i < QUESTIONS; i++) {
            char *address =
                (i % 2 ? live[random() % count] : freed[random() % freed.size()]) + random() % (BYTES + 40);
            auto holder = --is_live.upper_bound(address);
            allocated += holder->second && address < holder->first + BYTES;
            questions[round * QUESTIONS + i] = address;
        }
        ask<<<1, QUESTIONS, 0, streams[round % 2]>>>(questions + round * QUESTIONS);
        printf("%d\n", allocated);
    }
    return cudaDeviceSynchronize();
}
