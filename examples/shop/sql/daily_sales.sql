delete from daily_sales where day = '$[yyyy-MM-dd-1]';

insert into daily_sales
select '$[yyyy-MM-dd-1]', sum(orders), sum(revenue)
from hourly_sales
where hour >= {@window_start} and hour < {@window_end};
