from nearkin.estimators.base import Compacting as Compacting  # RENAMED
from nearkin.estimators.base import one_at_a_time as one_at_a_time  # RENAMED
