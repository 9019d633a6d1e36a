from nearkin.estimators.parameters import LiveParameters as LiveParameters  # RENAMED
from nearkin.estimators.state import with_recall as with_recall  # RENAMED
