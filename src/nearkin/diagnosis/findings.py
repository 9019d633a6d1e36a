from nearkin.diagnosis import Diagnosis as Diagnosis  # RENAMED
from nearkin.diagnosis import Finding as Finding  # RENAMED
