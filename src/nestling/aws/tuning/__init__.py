"""Reading any SageMaker tuning job: its ranges, its trials and what they measured."""
