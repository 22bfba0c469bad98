# A Sidekiq application. Run as a program, it queues as many jobs as its argument says.

ENV["REDIS_URL"] = "redis://redis"
require "sidekiq"
Redis.silence_deprecations = true

# Counts itself as started, and as done once the key "go" exists.
# It waits in a process of its own, which a stop must leave alone.
class Work
  include Sidekiq::Worker

  def perform
    Sidekiq.redis { |redis| redis.incr("started") }
    system('until [ "$(redis-cli -h redis exists go)" = 1 ]; do sleep 0.5; done', exception: true)
    Sidekiq.redis { |redis| redis.incr("done") }
  end
end

Integer(ARGV[0]).times { Work.perform_async } if $PROGRAM_NAME == __FILE__
