from nearkin.distributed.index import ShardedIndex  # RENAMED

Sharded = ShardedIndex  # RENAMED
