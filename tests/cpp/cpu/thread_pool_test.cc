#include "cpu/run/thread_pool.h"

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <stdexcept>
#include <thread>
#include <vector>

namespace snugrt::cpu {
namespace {

bool runs_each_task_once(int count) {
  std::vector<int> runs(count);
  parallel(count, 2, [&](Tasks& tasks) {
    for (std::int64_t task = 0; tasks.next(task);) ++runs[task];
  });
  return runs == std::vector<int>(count, 1);
}

TEST(ThreadPool, ServesConcurrentCallers) {
  std::vector<std::jthread> callers;
  for (int caller = 0; caller < 4; ++caller) {
    callers.emplace_back([] {
      for (int round = 0; round < 2000; ++round) ASSERT_TRUE(runs_each_task_once(round % 300));
    });
  }
}

TEST(ThreadPool, FinishesAllTasksWhileAWorkerIsHeldUp) {
  const std::thread::id caller = std::this_thread::get_id();
  std::atomic<int> done = 0;
  parallel(100, thread_count(), [&](Tasks& tasks) {
    while (std::this_thread::get_id() != caller && done < 100) std::this_thread::yield();
    for (std::int64_t task = 0; tasks.next(task);) ++done;
  });
  EXPECT_EQ(done, 100);
}

TEST(ThreadPool, LeavesTheCpusToBusyCallers) {
  const auto shares = [] { return try_share(2, 2, [](const void*, Tasks&) {}, nullptr); };
  {
    const std::vector<BusyCaller> callers(thread_count());
    EXPECT_FALSE(shares());
  }
  EXPECT_EQ(shares(), thread_count() > 1);
}

TEST(ThreadPool, PassesOnAnErrorAndStaysUsable) {
  EXPECT_THROW(parallel(8, 2, [](Tasks&) { throw std::runtime_error("no"); }), std::runtime_error);
  EXPECT_TRUE(runs_each_task_once(1000));
}

TEST(ThreadPool, WorksInAChildForkedDuringAJob) {
  std::jthread busy([](const std::stop_token& stop) {
    while (!stop.stop_requested()) runs_each_task_once(1000);
  });
  for (int round = 0; round < 5; ++round) {
    const pid_t child = fork();
    if (child == 0) _exit(runs_each_task_once(100000) ? 0 : 1);
    int status = -1;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
  }
}

}  // namespace
}  // namespace snugrt::cpu
